"""The one way from text files to tokens: streamed into training, counted, or cached by preprocess."""
