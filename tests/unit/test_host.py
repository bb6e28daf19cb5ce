"""What a key takes from the description of the CPU."""

import pytest

from ircache._persistent.key.host import describe_cpu

FLAGS = "fpu sse2 avx avx2 fma"


def cpu(flags, model=85):
    return describe_cpu([f"model\t: {model}\n", "cpu MHz\t: 1\n", f"flags\t\t: {flags}\n"])


def test_a_virtual_machine_and_a_patched_kernel_have_the_key_of_the_bare_machine():
    guest = "hypervisor tsc_known_freq pti ssbd ibrs ibrs_enhanced md_clear arch_capabilities"
    assert cpu(f"{guest} {FLAGS}") == cpu(f"{FLAGS} vmx ept hwp_epp constant_tsc") == cpu(FLAGS)


@pytest.mark.parametrize("flag", ["avx512f", "amx_tile", "ssse3", "rtm", "sme", "sve2", "unknown"])
def test_a_flag_that_may_change_code_counts(flag):
    assert cpu(f"{FLAGS} {flag}") != cpu(FLAGS) != cpu(FLAGS, model=106)
