"""The plug-ins, in the real engines. Each engine has a folder, and an environment of its own."""
