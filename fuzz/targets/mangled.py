"""Mangled names, which must never crash or stall the libraries that read them."""

from symbolizer.analysis.labels import short_name
from symbolizer.model.demangle import demangle

NAMES = """
_ZN3geo4areaIiEET_S1_S1_.cold
_ZNSt6vectorIiSaIiEE12emplace_backIJRKicEEERiDpOT_
_ZNSsC1ERKSs
_ZN1AcvT_IiEEv
_ZNK1AcvSt6vectorIiSaIiEEEv
_ZZ4mainENK3$_2clIiEEDaRT_
_ZZ1fvENKUlTyT_iE0_clIcEEDaS_i
_ZSt4log2IiEN9__gnu_cxx11__enable_ifIXsrSt12__is_integerIT_E7__valueEdE6__typeES3_
_Z1fIJiicEEDTfrplfp_EDpT_
_Z1fIiEDTcl1gIT_Efp_nw_S0_piLi1EEtlS0_di1xLf3f800000EEES0_
_Z1fITk1CiQrqXplfp_fp_TT_EEvT_Q1DIS1_E
_Z1fIRA12_KcJEEvOT_DpOT0_
_Z1fM1AKFviEPDoFivEDv4_fA3_A4_PVi
_ZN1AB3tagW3mod1fENS_1BE
_ZThn8_N12_GLOBAL__N_11AD0Ev
_ZTC1A8_1B
"""


def seeds(folder):
    yield from NAMES.encode().split()
    yield from (b"$s4main3FooV3baryS2i_SStF", b"_D3std5stdio__T7writelnTAyaZQnFNfQjZv")
    yield from (b"JS:*get size /my app/a.js:10:18", b"py::Stats.run:/srv/w.py")


def parse(data, folder):
    short_name(demangle(data.decode(errors="backslashreplace")))
