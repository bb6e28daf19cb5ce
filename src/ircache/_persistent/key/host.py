"""The parts of a key that describe the interpreter and the machine."""

import functools
import os
import re
import sys
from collections.abc import Iterable

# x86, Arm, RISC-V, POWER and IBM Z each have their own names. Clock speeds are left out.
_CPU_FIELDS = (
    *("vendor_id", "cpu family", "model", "flags"),
    *("CPU implementer", "CPU part", "Features"),
    *("isa", "cpu", "features"),
)

# These flags differ between machines with one CPU, and no compiler asks for them. A flag that is
# not listed counts.
_CANNOT_CHANGE_CODE = re.compile(
    # These are mitigations, which come and go with the kernel and the microcode.
    r"pti|kaiser|retpoline\w*|(amd_)?(ibrs|ibpb|stibp|ssbd|psfd)\w*|\w*_ssbd|spec_ctrl|intel_stibp"
    r"|md_clear|flush_l1d|arch_capabilities|rsb_ctxsw|srbds_ctrl|split_lock_detect|bus_lock_detect"
    # These are for virtual machines.
    r"|hypervisor|vmx|smx|svm|svm_lock|ept|ept_ad|vpid|vnmi|tpr_shadow|flexpriority|vmmcall|npt"
    r"|lbrv|nrip_save|tsc_scale|vmcb_clean|flushbyasid|decodeassists|pausefilter|pfthreshold"
    r"|avic|x2avic|v_vmsave_vmload|vgif|v_spec_ctrl|skinit|sev|sev_es|sev_snp|tdx_guest"
    # These are clocks, power management and performance counters.
    r"|\w+_tsc|nonstop_tsc_s3|tsc_\w+|art|arat|aperfmperf|acpi|est|tm|tm2|dts|dtes64|dtherm|ds_cpl"
    r"|ida|pln|pts|epb|hwp\w*|hfi|hw_pstate|cpb|cppc|rapl|wdt|evtstrm|arch_perfmon|arch_lbr|pebs"
    r"|bts|pdcm|intel_pt|perfctr_\w+|perfmon_v2|ibs|irperf|cqm\w*|cat_l[23]|cdp_l[23]|mba|rdt_a"
    # These are the kernel's own concerns.
    r"|ht|x2apic|extapic|xtpr|pbe|ss|vme|pcid|invpcid_single|pdpe1gb|la57|smep|smap|umip|dca|sdbg"
    r"|cpuid|cpuid_fault|xtopology|topoext|extd_apicid|amd_dcm|cmp_legacy|osvw|(intel|amd)_ppin"
).fullmatch


def python() -> tuple[object, ...]:
    """What stands for the standard library, and for the meaning of bytecode."""
    build = getattr(sys, "abiflags", "")
    return sys.implementation.name, *sys.version_info, build, sys.flags.optimize


@functools.cache
def system() -> tuple[object, ...]:
    return sys.platform, os.uname().machine, sys.maxsize, sys.byteorder


@functools.cache
def cpu() -> tuple[str, ...]:
    """The CPU's model and features, which decide what `-mcpu=host` compiles to."""
    if not os.path.exists("/proc/cpuinfo"):
        # Where the features cannot be read, no other machine is taken to have the same.
        return (os.uname().nodename,)
    with open("/proc/cpuinfo") as file:
        return describe_cpu(file)


def describe_cpu(lines: Iterable[str]) -> tuple[str, ...]:
    """What decides the code in these lines of `/proc/cpuinfo`."""
    found = []
    for line in lines:
        if not line.strip():  # The first processor's block ends here.
            break
        field, _, value = line.partition(":")
        if field.strip() in _CPU_FIELDS:
            words = sorted(word for word in value.split() if not _CANNOT_CHANGE_CODE(word))
            found.append(f"{field.strip()}: {' '.join(words)}")
    return tuple(found)
