"""Settings of the extract stage."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ExtractSettings:
    # Average the features of each image and its mirror image. auto: in cleaning, only where the label is in doubt.
    mirror: bool | Literal["auto"] = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"  # auto: half precision where it is native
    compile: bool = False  # with torch.compile, which needs a compiler and takes a minute to start
    check_preprocessing: bool = True  # stop if another colour order or pixel range suits the labels clearly better
