"""What Verbatim is shipped as: the package, the tarball, the manual, the Action and the image."""
