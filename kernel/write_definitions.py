"""Writes the settings, limits and choices of `tokendraw_config` as a C++ header: `write_definitions.py FOLDER`.

Every build runs this first, so each of them is defined once, in Python. The header is `FOLDER/generated/definitions.h`.
"""

import math
import sys
from collections.abc import Iterable
from pathlib import Path

from tokendraw_config import limits
from tokendraw_config.choices import FILTER_ORDERS, LOGPROBS_MODES, Status
from tokendraw_config.sampling_params import COMMON_SETTINGS, RARE_SETTINGS, RowSetting
from tokendraw_config.seeds import SEED_STEP

HEADER = """\
// Written by kernel/write_definitions.py from runtime_config. Edit that instead.
#pragma once

#include <string_view>

#include "common/tensors.h"
{filter_includes}

namespace tokendraw {{

{limits}
constexpr uint64_t kSeedStep = {seed_step:#x};

enum class Status : int32_t {{ {statuses} }};
enum class FilterOrder : int32_t {{ {filter_orders} }};
constexpr std::string_view kFilterOrderNames[] = {{ {filter_order_names} }};
enum class LogprobsMode : int32_t {{ {logprobs_modes} }};
constexpr std::string_view kLogprobsModeNames[] = {{ {logprobs_mode_names} }};

// Each setting's place among a job's columns.
enum SettingIndex {{ {indices}, kSettingCount }};
constexpr int kCommonSettingCount = {common_count};  // which come first

template <class T>
struct SettingInfo {{
  SettingIndex index;
  const char* name;
  Wanted wanted;
  T fallback, low, high;
}};

// Each `for_each` calls `visit(info, value)` for each member.
struct Settings {{
  {common_members}

  template <class Visit>
  TD_HOST_DEVICE void for_each(Visit visit) {{
    {common_visits}
  }}
}};

struct RareSettings {{
  {rare_members}

  TD_HOST_DEVICE static RareSettings defaults() {{ return {{{rare_defaults}}}; }}

  template <class Visit>
  TD_HOST_DEVICE void for_each(Visit visit) {{
    {rare_visits}
  }}

  // Calls `visit(index, filter)` for each filter whose setting is not at its default, in order.
  template <class Visit>
  TD_HOST_DEVICE void for_each_filter(Visit visit) const {{
    {filter_visits}
  }}
}};

}}  // namespace tokendraw
"""


def camel(name: str) -> str:
    return name.title().replace("_", "")


def enumerators(names: Iterable[str]) -> str:
    return ", ".join(f"k{camel(name)}" for name in names)


def strings(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def c_type(setting: RowSetting) -> str:
    return "float" if setting.is_float else "int64_t"


def literal(value: float, type_name: str) -> str:
    if type_name == "float":
        return f"{float(value)!r}f"
    # Integers travel as int64, so a range that reaches past either end has no bound there.
    return "INT64_MIN" if value <= -(2**63) else "INT64_MAX" if value >= 2**63 - 1 else str(int(value))


def limit(name: str, value: float) -> str:
    type_name = type(value).__name__
    return f"constexpr {type_name} k{camel(name)} = {literal(value, type_name)};"


def visit_setting(setting: RowSetting) -> str:
    name, type_name = setting.name, c_type(setting)
    values = ", ".join(literal(value, type_name) for value in (setting.default, setting.rule.low, setting.rule.high))
    wanted = "kFloat" if setting.is_float else "kCount" if setting.rule.high == math.inf else "kInteger"
    return f'visit(SettingInfo<{type_name}>{{k{camel(name)}, "{name}", Wanted::{wanted}, {values}}}, {name});'


def default(setting: RowSetting) -> str:
    return literal(setting.default, c_type(setting))


def visit_filter(setting: RowSetting) -> str:
    name = setting.name
    own = ", ".join(other.name for other in RARE_SETTINGS.values() if name in (other.name, other.of))
    return f"if ({name} != {default(setting)}) visit(k{camel(name)}, {camel(name)}Filter{{{{}}, {own}}});"


def members(settings: Iterable[RowSetting]) -> str:
    return "\n  ".join(f"{c_type(setting)} {setting.name};" for setting in settings)


def header() -> str:
    common, rare = COMMON_SETTINGS.values(), RARE_SETTINGS.values()
    filters = [setting for setting in rare if setting.is_filter and not setting.of]
    return HEADER.format(
        filter_includes="\n".join(f'#include "common/filters/{setting.name}.h"' for setting in filters),
        limits="\n".join(limit(name, value) for name, value in vars(limits).items() if name.isupper()),
        seed_step=SEED_STEP,
        statuses=", ".join(f"k{camel(status.name)} = {status.value}" for status in Status),
        filter_orders=enumerators(FILTER_ORDERS),
        filter_order_names=strings(FILTER_ORDERS),
        logprobs_modes=enumerators(LOGPROBS_MODES),
        logprobs_mode_names=strings(LOGPROBS_MODES),
        indices=enumerators([*COMMON_SETTINGS, *RARE_SETTINGS]),
        common_count=len(common),
        common_members=members(common),
        common_visits="\n    ".join(map(visit_setting, common)),
        rare_members=members(rare),
        rare_defaults=", ".join(map(default, rare)),
        rare_visits="\n    ".join(map(visit_setting, rare)),
        filter_visits="\n    ".join(map(visit_filter, filters)),
    )


def main(folder: Path) -> None:
    path, text = folder / "generated" / "definitions.h", header()
    if not path.exists() or path.read_text() != text:  # a new timestamp would recompile everything
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
