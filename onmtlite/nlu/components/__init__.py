"""The built-in components. The registry imports every module here, so none imports torch at the top."""
