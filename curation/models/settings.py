"""Settings of the extract stage."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ExtractSettings:
    mirror: bool = True  # average the features of each image and its mirror image
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"  # auto: half precision where it is native
    compile: bool = False  # with torch.compile, which needs a compiler and takes a minute to start
