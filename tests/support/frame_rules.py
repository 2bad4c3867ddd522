"""Call frame rules that no compiler writes on demand, as functions of an x86-64 library."""

from tests.support.tools import run

BREG_SP, MINUS_8 = [0x77, 0], [0x09, 0xF8]
# Each leaves 16, by the definitions of DWARF 5, section 2.5.1.
SIXTEEN = {
    "const2u": [0x0A, 16, 0],
    "const4u": [0x0C, 16, 0, 0, 0],
    "const8u": [0x0E, 16, *[0] * 7],
    "constu": [0x10, 0x90, 0],
    "const2s_neg": [0x0B, 0xF0, 0xFF, 0x1F],
    "const4s_abs": [0x0D, 0xF0, 0xFF, 0xFF, 0xFF, 0x19],
    "consts_not": [0x11, 0x6F, 0x20],
    "dup_mul": [0x34, 0x12, 0x1E],
    "drop": [0x40, 0x31, 0x13],
    "over": [0x38, 0x30, 0x14, 0x22, 0x22],
    "pick": [0x38, 0x30, 0x30, 0x15, 2, 0x22, 0x22, 0x22],
    "swap_minus": [0x34, 0x44, 0x16, 0x1C],
    "rot": [0x42, 0x32, 0x31, 0x17, 0x1C, 0x1E],  # 18 2 1 becomes 1 18 2
    "div": [0x09, 0xE0, 0x09, 0xFE, 0x1B],
    "mod": [0x08, 50, 0x41, 0x1D],
    "and_or_xor": [0x4F, 0x48, 0x1A, 0x31, 0x21, 0x39, 0x27],
    "shr": [0x08, 64, 0x32, 0x25],
    "shra": [0x09, 0xC0, 0x32, 0x26, 0x1F],
    "plus_uconst": [0x31, 0x23, 15],
    "lt_is_signed": [*MINUS_8, 0x30, 0x2D, 0x34, 0x24],
    "gt": [0x30, *MINUS_8, 0x2B, 0x34, 0x24],
    "ge_le": [0x31, 0x31, 0x2A, 0x31, 0x2C, 0x34, 0x24],
    "eq_ne": [0x33, 0x33, 0x29, 0x30, 0x2E, 0x34, 0x24],
    "skip_nop": [0x40, 0x2F, 1, 0, 0x31, 0x96],
    "bra": [0x40, 0x31, 0x28, 1, 0, 0x32, 0x30, 0x28, 1, 0, 0x96],
    "deref": [*BREG_SP, 0x06],
    "bregx_deref_size": [0x92, 7, 0, 0x94, 2],
}
BROKEN = {
    "endless": [0x2F, 0xFD, 0xFF],
    "overflowing": [0x30, 0x2F, 0xFC, 0xFF],
    "empty": [0x13],
    "zero_divisor": [0x31, 0x30, 0x1B],
    "leaping": [0x2F, 0x7F, 0x7F],
    "unknown_operation": [0xFE],
}


def cfa_is_sp_plus(expression):
    code = [*BREG_SP, *expression, 0x22]
    return ".cfi_escape " + ",".join(map(str, [0x0F, len(code), *code]))


FUNCTIONS = {
    "plain": "",
    "root": ".cfi_undefined rip",
    "framed": ".cfi_def_cfa rbp,16\n.cfi_offset rbp,-16",
    "popped": ".cfi_offset rbp,-16",
    "vfork": ".cfi_def_cfa_offset 0\n.cfi_register rip,rdi",
    "signed_forms": ".cfi_escape 0x12,7,0x7f, 0x13,0x7d, 0x11,16,2",
    "restored": ".cfi_undefined rip\n.cfi_restore rip",
    "remembered": ".cfi_remember_state\n.cfi_def_cfa_offset 99\n.cfi_restore_state",
    "stuck": ".cfi_def_cfa_offset 0\n.cfi_offset rip,0",
    "sinking": ".cfi_def_cfa_offset -16\n.cfi_offset rip,16",
    "returns_to_itself": ".cfi_same_value rip",
    "unknown_instruction": ".cfi_escape 0x3f",
    "nothing_remembered": ".cfi_escape 0x0b",
    "too_much_remembered": ".cfi_escape " + ",".join(["0x0a"] * 100),
    "trampoline": ".cfi_signal_frame\n.cfi_offset rsp,0",
    **{name: cfa_is_sp_plus(code) for name, code in (SIXTEEN | BROKEN).items()},
}


def assemble(folder, functions, *flags):
    """A library with a function of two instructions for each name and its rules."""
    text = "".join(
        f".type {name},%function\n{name}:\n.cfi_startproc\n{rules}\nnop\nnop\n.cfi_endproc\n"
        f".size {name},.-{name}\n"
        for name, rules in functions.items()
    )
    (folder / "rules.s").write_text(text)
    run("clang", "-shared", "-nostdlib", *flags, folder / "rules.s", "-o", folder / "rules.so")
    return folder / "rules.so"
