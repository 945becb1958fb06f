"""`cwcf export`."""

import dataclasses
from collections.abc import Sequence

from cwcf_jax import files
from cwcf_jax.cli import common
from cwcf_jax.errors import CwcfError
from cwcf_jax.runtime import storage
from cwcf_jax.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportConfig(common.ModelConfig):
    """Writes a policy as one file, which keeps the given --lambda, --budget, --deadline and --costs as its own."""

    output: str | None = setting("The policy file to write. If it ends in .onnx, this is --onnx.", None)
    onnx: str | None = setting("An ONNX file to write, for that one λ.", None)
    protocol: str | None = setting("An .svg or .html file to draw a policy of --method=protocol in.", None)
    with_rows: bool = setting("Allow a policy that holds training rows, as those of aaco and full_svm do.", False)


def main(arguments: Sequence[str]) -> None:
    config = common.configured(
        ExportConfig, arguments, "export --model=RUN --output=FILE [--onnx=FILE] [--protocol=FILE]"
    )
    if config.output and config.output.lower().endswith(".onnx") and not config.onnx:
        config = dataclasses.replace(config, output=None, onnx=config.output)
    if not (config.output or config.onnx or config.protocol):
        raise CwcfError("give --output=FILE, --onnx=FILE or --protocol=FILE")
    output = common.output_path("output", config.output) if config.output else None
    graph = common.output_path("onnx", config.onnx) if config.onnx else None
    chart = common.output_path("protocol", config.protocol) if config.protocol else None
    saved = config.load()
    if output and not config.with_rows:
        saved.refuse_rows("--with_rows")
    if chart:
        from cwcf_jax.report import flowchart

        flowchart.write(chart, saved)
        print(f"wrote {chart} for λ={saved.chosen_lambda:g}")
    if graph:
        try:
            from cwcf_jax.runtime import onnx_export

            content = onnx_export.export(saved)
        except ImportError:
            raise CwcfError("ONNX needs two more packages: pip install onnx onnxruntime") from None
        with files.replacing(graph) as file:
            file.write(content)
        print(f"wrote {graph} for λ={saved.chosen_lambda:g}, and checked it against onnxruntime")
    if output:
        storage.write(output, saved)
        print(f"wrote {output}, with λ={saved.chosen_lambda:g} as its default")
