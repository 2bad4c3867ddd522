"""Code that no ordinary binary names: the kernel, JITs, DynamoRIO and QEMU."""
