"""Where the handler finds each field of XLA's call frame, checked against the header that jaxlib ships."""

import re
from pathlib import Path

import jax

from ...errors import CapabilityError

# Offsets in 8-byte words.
STRUCT_SIZE, EXTENSION, API, ARGS, RETS, ATTRS = 0, 1, 2, 5, 10, 15
FRAME_WORDS = 21
ITEMS, ATTR_ITEMS, SCALAR_VALUE = 4, 5, 1
DATA, RANK, DIMS = 3, 4, 5
EXTENSION_TYPE, METADATA, METADATA_VERSION, CREATE_ERROR = 1, 3, 3, 6
IS_METADATA, FAILED_PRECONDITION = 1, 9

_EXPECTED = {
    "XLA_FFI_CallFrame": dict(struct_size=0, extension_start=EXTENSION, api=API, args=ARGS, rets=RETS, attrs=ATTRS),
    "XLA_FFI_Args": dict(args=ITEMS),
    "XLA_FFI_Rets": dict(rets=ITEMS),
    "XLA_FFI_Attrs": dict(attrs=ATTR_ITEMS),
    "XLA_FFI_Scalar": dict(value=SCALAR_VALUE),
    "XLA_FFI_Buffer": dict(data=DATA, rank=RANK, dims=DIMS),
    "XLA_FFI_Metadata_Extension": {"extension_base.type": EXTENSION_TYPE, "metadata": METADATA},
    "XLA_FFI_Metadata": {"api_version.major_version": METADATA_VERSION, "api_version.minor_version": 3.5},
    "XLA_FFI_Api": dict(XLA_FFI_Error_Create=CREATE_ERROR),
    "XLA_FFI_Error_Create_Args": dict(message=2, errc=3),
}
_CONSTANTS = dict(XLA_FFI_API_MAJOR=0, XLA_FFI_Extension_Metadata=IS_METADATA, XLA_FFI_Error_Code_FAILED_PRECONDITION=9)


def _layout(header: str, struct: str) -> tuple[dict[str, float], int]:
    """Each field's offset in words, those of inner structs included, and the size in bytes, on a 64-bit machine."""
    body = re.search(rf"struct {struct} \{{(.*?)\}}", header, re.DOTALL)
    fields: dict[str, float] = {}
    size = 0
    for kind, name in re.findall(r"(\w+\W+)(\w+);", body[1] if body else ""):
        is_wide = "*" in kind or kind.strip() in ("size_t", "int64_t")
        inner, width = ({}, 8) if is_wide else _layout(header, kind.strip())
        width = width or 4
        size += -size % min(width, 8)
        fields |= {name: size / 8} | {f"{name}.{each}": size / 8 + offset for each, offset in inner.items()}
        size += width
    return fields, size + -size % 8


def checked_version(header: str | None = None) -> tuple[int, int]:
    """The version of XLA's FFI. Raises if its structs are not laid out as the handler reads them."""
    header = header or Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    header = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\)", r"void* \1", re.sub(r"//.*", "", header))
    constants = {name: int(value) for name, value in re.findall(r"(XLA_FFI_\w+)(?: =)? (\d+)\b", header)}
    changed = [name for name, value in _CONSTANTS.items() if constants.get(name) != value]
    for struct, fields in _EXPECTED.items():
        found = _layout(header, struct)[0]
        changed += [f"{struct}.{name}" for name, offset in fields.items() if found.get(name) != offset]  # type: ignore[attr-defined]
    if changed:
        raise CapabilityError(
            f"The stochastic solvers cannot call their native code under jax {jax.__version__}, whose foreign function "
            f"interface has changed ({', '.join(changed)}). Install jax 0.10 to 0.12, or a newer starsim-jax."
        )
    return constants["XLA_FFI_API_MAJOR"], constants["XLA_FFI_API_MINOR"]
