/* The numbers of DWARF 5 (chapter 7) and of its vendors' extensions, as far as the core uses them.
 * A name without a number has the one after its predecessor's. */
#ifndef SYM_DWARF_CONSTANTS_H
#define SYM_DWARF_CONSTANTS_H

/* Stands in place of a 32-bit length, and says that a 64-bit one follows. */
#define DW_LENGTH_DWARF64 0xffffffffu

/* Unit types */
enum { DW_UT_type = 0x02, DW_UT_skeleton = 0x04, DW_UT_split_compile, DW_UT_split_type };

/* Tags */
enum {
    DW_TAG_class_type = 0x02,
    DW_TAG_enumeration_type = 0x04,
    DW_TAG_compile_unit = 0x11,
    DW_TAG_structure_type = 0x13,
    DW_TAG_union_type = 0x17,
    DW_TAG_inlined_subroutine = 0x1d,
    DW_TAG_module = 0x1e,
    DW_TAG_subprogram = 0x2e,
    DW_TAG_namespace = 0x39,
    DW_TAG_skeleton_unit = 0x4a,
};

/* Attributes */
enum {
    DW_AT_name = 0x03,
    DW_AT_stmt_list = 0x10, DW_AT_low_pc, DW_AT_high_pc, DW_AT_language,
    DW_AT_comp_dir = 0x1b,
    DW_AT_abstract_origin = 0x31,
    DW_AT_decl_line = 0x3b,
    DW_AT_specification = 0x47,
    DW_AT_ranges = 0x55,
    DW_AT_call_column = 0x57, DW_AT_call_file, DW_AT_call_line,
    DW_AT_linkage_name = 0x6e,
    DW_AT_str_offsets_base = 0x72, DW_AT_addr_base, DW_AT_rnglists_base,
    DW_AT_dwo_name = 0x76,
    DW_AT_MIPS_linkage_name = 0x2007,
    DW_AT_GNU_dwo_name = 0x2130, DW_AT_GNU_dwo_id, DW_AT_GNU_ranges_base, DW_AT_GNU_addr_base,
};

/* Forms of an attribute's value */
enum {
    DW_NO_FORM, /* ours: the entry lacks the attribute */
    DW_FORM_addr = 0x01,
    DW_FORM_block2 = 0x03, DW_FORM_block4, DW_FORM_data2, DW_FORM_data4, DW_FORM_data8,
    DW_FORM_string = 0x08, DW_FORM_block, DW_FORM_block1, DW_FORM_data1, DW_FORM_flag,
    DW_FORM_sdata = 0x0d, DW_FORM_strp, DW_FORM_udata,
    DW_FORM_ref_addr = 0x10, DW_FORM_ref1, DW_FORM_ref2, DW_FORM_ref4, DW_FORM_ref8,
    DW_FORM_ref_udata = 0x15, DW_FORM_indirect, DW_FORM_sec_offset, DW_FORM_exprloc,
    DW_FORM_flag_present = 0x19, DW_FORM_strx, DW_FORM_addrx, DW_FORM_ref_sup4, DW_FORM_strp_sup,
    DW_FORM_data16 = 0x1e, DW_FORM_line_strp, DW_FORM_ref_sig8, DW_FORM_implicit_const,
    DW_FORM_loclistx = 0x22, DW_FORM_rnglistx, DW_FORM_ref_sup8,
    DW_FORM_strx1 = 0x25, DW_FORM_strx2, DW_FORM_strx3, DW_FORM_strx4,
    DW_FORM_addrx1 = 0x29, DW_FORM_addrx2, DW_FORM_addrx3, DW_FORM_addrx4,
    DW_FORM_GNU_addr_index = 0x1f01, DW_FORM_GNU_str_index,
    DW_FORM_GNU_ref_alt = 0x1f20, DW_FORM_GNU_strp_alt,
    DW_FORM_LLVM_addrx_offset = 0x2001,
};

/* Languages */
enum { DW_LANG_C89 = 0x01, DW_LANG_C, DW_LANG_C99 = 0x0c, DW_LANG_C11 = 0x1d, DW_LANG_C17 = 0x2c };
enum { DW_LANG_Go = 0x16 };

/* Entries of range lists */
enum {
    DW_RLE_end_of_list = 0x00, DW_RLE_base_addressx, DW_RLE_startx_endx, DW_RLE_startx_length,
    DW_RLE_offset_pair = 0x04, DW_RLE_base_address, DW_RLE_start_end, DW_RLE_start_length,
};

/* Line programs: standard and extended opcodes, and the columns of the tables of paths */
enum {
    DW_LNS_extended_op = 0x00, DW_LNS_copy, DW_LNS_advance_pc, DW_LNS_advance_line, DW_LNS_set_file,
    DW_LNS_set_column, DW_LNS_negate_stmt, DW_LNS_const_add_pc = 0x08, DW_LNS_fixed_advance_pc,
};
enum {
    DW_LNE_end_sequence = 0x01, DW_LNE_set_address, DW_LNE_define_file, DW_LNE_set_discriminator,
};
enum { DW_LNCT_path = 0x01, DW_LNCT_directory_index, DW_LNCT_MD5 = 0x05 };

/* Call frame instructions. The last three have an operand in their low six bits. */
enum {
    DW_CFA_nop = 0x00, DW_CFA_set_loc,
    DW_CFA_advance_loc1 = 0x02, DW_CFA_advance_loc2, DW_CFA_advance_loc4,
    DW_CFA_offset_extended = 0x05, DW_CFA_restore_extended,
    DW_CFA_undefined = 0x07, DW_CFA_same_value, DW_CFA_register,
    DW_CFA_remember_state = 0x0a, DW_CFA_restore_state,
    DW_CFA_def_cfa = 0x0c, DW_CFA_def_cfa_register, DW_CFA_def_cfa_offset,
    DW_CFA_def_cfa_expression = 0x0f, DW_CFA_expression,
    DW_CFA_offset_extended_sf = 0x11, DW_CFA_def_cfa_sf, DW_CFA_def_cfa_offset_sf,
    DW_CFA_val_offset = 0x14, DW_CFA_val_offset_sf, DW_CFA_val_expression,
    DW_CFA_AARCH64_negate_ra_state_with_pc = 0x2c, DW_CFA_AARCH64_negate_ra_state,
    DW_CFA_GNU_args_size = 0x2e, DW_CFA_GNU_negative_offset_extended,
    DW_CFA_advance_loc = 0x40, DW_CFA_offset = 0x80, DW_CFA_restore = 0xc0,
};

/* Pointer encodings in `.eh_frame` (Linux Standard Base, "DWARF Exception Header Encoding"). The
 * low four bits give the value's format, and the high four what it counts from. */
enum {
    DW_EH_PE_absptr = 0x00,
    DW_EH_PE_uleb128 = 0x01, DW_EH_PE_udata2, DW_EH_PE_udata4, DW_EH_PE_udata8,
    DW_EH_PE_sleb128 = 0x09, DW_EH_PE_sdata2, DW_EH_PE_sdata4, DW_EH_PE_sdata8,
    DW_EH_PE_pcrel = 0x10,
};

/* Operations of expressions */
enum {
    DW_OP_deref = 0x06,
    DW_OP_const1u = 0x08, DW_OP_const1s, DW_OP_const2u, DW_OP_const2s, DW_OP_const4u, DW_OP_const4s,
    DW_OP_const8u = 0x0e, DW_OP_const8s, DW_OP_constu, DW_OP_consts,
    DW_OP_dup = 0x12, DW_OP_drop, DW_OP_over, DW_OP_pick, DW_OP_swap, DW_OP_rot,
    DW_OP_abs = 0x19, DW_OP_and, DW_OP_div, DW_OP_minus, DW_OP_mod, DW_OP_mul, DW_OP_neg,
    DW_OP_not = 0x20, DW_OP_or, DW_OP_plus, DW_OP_plus_uconst,
    DW_OP_shl = 0x24, DW_OP_shr, DW_OP_shra, DW_OP_xor,
    DW_OP_bra = 0x28, DW_OP_eq, DW_OP_ge, DW_OP_gt, DW_OP_le, DW_OP_lt, DW_OP_ne, DW_OP_skip,
    DW_OP_lit0 = 0x30, DW_OP_lit31 = 0x4f,
    DW_OP_breg0 = 0x70, DW_OP_breg31 = 0x8f,
    DW_OP_bregx = 0x92,
    DW_OP_deref_size = 0x94,
    DW_OP_nop = 0x96,
};

/* DWARF's numbers for the registers that locate a frame, from each machine's ABI */
enum { DW_X86_64_RBP = 6, DW_X86_64_RSP, DW_X86_64_R8, DW_X86_64_RIP = 16 };
enum { DW_AARCH64_FP = 29, DW_AARCH64_LR, DW_AARCH64_SP, DW_AARCH64_PC };

#endif
