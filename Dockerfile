# The server, for the CPU. Mount the models at /models, and give `onmtlite serve`'s options after the image's name.
FROM python:3.12-slim
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.13.0
COPY . /source
RUN pip install --no-cache-dir '/source[audio,ctranslate2,documents,image,kernels,pretrained,serve]' && useradd --create-home server
USER server
WORKDIR /models
EXPOSE 5000
ENTRYPOINT ["onmtlite", "serve", "-ip", "0.0.0.0"]
