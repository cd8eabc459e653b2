"""What compiled code needs to run: generated source, a disk cache, devices and an honest clock."""
