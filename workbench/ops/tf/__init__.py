"""The built-in kernels, one file per family. Every file here is loaded at the first look-up."""
