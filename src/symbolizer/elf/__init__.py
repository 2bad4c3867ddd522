"""The structure of ELF files: headers, segments, sections and notes."""
