"""Numbers from the ELF specification. pyelftools has them too, but takes 30 ms to import."""

from symbolizer.model.object_file import Processor

ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
PROCESSORS = {
    3: Processor.X86,
    8: Processor.MIPS,
    20: Processor.POWERPC,
    21: Processor.POWERPC64,
    22: Processor.S390,
    40: Processor.ARM,
    62: Processor.X86_64,
    183: Processor.AARCH64,
    243: Processor.RISCV,
}
"""By `e_machine`."""
SYSTEMS = {3: "linux", 9: "freebsd"}
"""By `EI_OSABI`."""

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 3, 4, 0x6474E550
PF_X = 1
DT_NULL, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SONAME = 0, 4, 5, 6, 10, 14
DT_GNU_HASH = 0x6FFFFEF5

SHT_PROGBITS, SHT_SYMTAB, SHT_RELA, SHT_NOTE = 1, 2, 4, 7
SHT_NOBITS, SHT_REL, SHT_DYNSYM, SHT_SYMTAB_SHNDX = 8, 9, 11, 18
SHT_INIT_ARRAY, SHT_FINI_ARRAY, SHT_X86_64_UNWIND = 14, 15, 0x70000001
SHF_ALLOC, SHF_EXECINSTR, SHF_GROUP, SHF_COMPRESSED = 0x2, 0x4, 0x200, 0x800
SHN_XINDEX = 0xFFFF

STT_OBJECT, STT_FUNC, STT_GNU_IFUNC = 1, 2, 10

NT_GNU_BUILD_ID = 3
ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD = 1, 2
