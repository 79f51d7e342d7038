"""The wide benchmark on the CPU, at sizes that suit two cores: a row for each case, and its worst
steps. Every side reads the same ONNX file, with fixed shapes.
"""

import argparse
import dataclasses
import itertools
import json
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cpu
import numpy as np
from cpu_peer import PEERS
from wide import floors
from wide.catalogue import MODELS, Model, photo

BYTES_PER_MS = 20e6  # for each thread, from beyond its own caches


def resized(name: str, *sizes: int, batch: int = 1) -> Model:
    model = MODELS[name]
    ((channels, *own),) = model.inputs
    return dataclasses.replace(model, inputs=((channels, *(sizes or own)),), batch=batch)


def from_timm(title: str, name: str, side: int = 224) -> Model:
    return Model(title, f"timm:{name}", photo(side), 1, "onnx")


TUNED = {
    "yolo": resized("yolo", 320, 320),
    "fcos": resized("fcos", 256, 256),
    "detr": resized("detr", 320, 320),
    "deeplab": resized("deeplab", 192, 192),
    "segformer": resized("segformer", 384, 384),
    "unet": resized("unet", 128, 128),
    "unet-3d": resized("unet-3d", 32, 32, 32),
    "deit": from_timm("DeiT-S", "deit_small_patch16_224"),
    "mobilenet2": from_timm("MobileNetV2", "mobilenetv2_100"),
    "swin": resized("swin"),
    "maxvit": resized("maxvit"),
    "mobilenet": resized("mobilenet"),
    "mobilenet-8": resized("mobilenet", batch=8),
    "efficientnet": resized("efficientnet"),
    "mobilevit": resized("mobilevit"),
    "shufflenet": resized("shufflenet"),
    "regnet": resized("regnet"),
    "convnext": resized("convnext"),
    "densenet": resized("densenet"),
    "esrgan": resized("esrgan", 48, 48),
    "vae": resized("vae", 8, 8),
    "r3d": resized("r3d", 8, 64, 64),
    "s3d": resized("s3d", 16, 224, 224),
    "resnext": from_timm("ResNeXt-50", "resnext50_32x4d"),
    "inception": from_timm("Inception V3", "inception_v3", 299),
    "swin2sr": resized("swin2sr", 48, 48),
    "hrnet": from_timm("HRNet-W18, small", "hrnet_w18_small_v2"),
    "poolformer": from_timm("PoolFormer-S12", "poolformer_s12"),
    "mobilenet4": resized("mobilenet4"),
    "res2net": from_timm("Res2Net-50", "res2net50_26w_4s"),
    "mnasnet": Model("MNASNet", "torchvision:mnasnet1_0", photo(224), 1, "onnx"),
    "repvit": from_timm("RepViT-M0.9", "repvit_m0_9"),
    "rexnet": from_timm("ReXNet", "rexnet_100"),
    "dla": from_timm("DLA-34", "dla34"),
    "hgnet": from_timm("HGNetV2-B0", "hgnetv2_b0"),
    "xcit": from_timm("XCiT-N12", "xcit_nano_12_p16_224"),
    "xception": from_timm("Xception", "legacy_xception"),
    "tinyvit": from_timm("TinyViT-5M", "tiny_vit_5m_224"),
    "dpn": from_timm("DPN-68", "dpn68"),
    "coat": from_timm("CoaT-Lite-T", "coat_lite_tiny"),
    "mobileone": from_timm("MobileOne-S1", "mobileone_s1"),
}
# No kernel was tuned on these. They show what to expect of other models.
UNTUNED = {
    "upernet": resized("upernet", 192, 192),
    "r2plus1d": resized("r2plus1d", 8, 64, 64),
    "ghostnet": from_timm("GhostNet", "ghostnet_100"),
    "efficientnet2": from_timm("EfficientNetV2-B0", "tf_efficientnetv2_b0"),
    "pvt": from_timm("PVTv2-B1", "pvt_v2_b1"),
    "fcn": Model("FCN R50", "torchvision:fcn_resnet50", photo(160), 1, "onnx"),
    "seresnet": from_timm("SE-ResNet-18", "seresnet18"),
    "darknet": from_timm("CSPDarknet-53", "cspdarknet53"),
    "vovnet": from_timm("VoVNet-19, depthwise", "ese_vovnet19b_dw"),
    "nfregnet": from_timm("NF-RegNet-B0", "nf_regnet_b0", 192),
    "twins": from_timm("Twins-SVT-S", "twins_svt_small"),
    "mixer": from_timm("MLP-Mixer-S/32", "mixer_s32_224"),
    "lcnet": from_timm("PP-LCNet", "lcnet_100"),
    "pit": from_timm("PiT-Ti", "pit_ti_224"),
}
CASES = TUNED | UNTUNED


def export(name: str, folder: Path) -> None:
    """Runs in a process of its own, so that PyTorch's threads and memory stay out of the way."""
    import torch
    from wide import modules

    model = CASES[name]
    module, (image,) = modules.make_module(model), modules.make_inputs(model, model.batch)
    torch.backends.mha.set_fastpath_enabled(False)  # no exporter knows its op
    results = module(image)
    results = results if isinstance(results, tuple) else (results,)
    expected = {f"output_{i}": result.numpy() for i, result in enumerate(results)}
    folder.mkdir(parents=True, exist_ok=True)
    path, names = folder / "model.onnx", list(expected)
    torch.onnx.export(module, (image,), path, output_names=names, opset_version=17, dynamo=False)
    np.save(folder / "input.npy", image.numpy())
    np.savez(folder / "expected.npz", **expected)


def load_case(name: str, folder: Path, pytorch: ProcessPoolExecutor) -> cpu.Case:
    if not (folder / "expected.npz").exists():
        pytorch.submit(export, name, folder).result()
    expected = dict(np.load(folder / "expected.npz"))
    return cpu.Case(CASES[name].title, folder, [folder / "model.onnx"], expected)


def speed_up(row: dict[str, Any]) -> float:
    times = row["ms"]
    return float(min(times[peer] for peer in PEERS if peer in times) / times["brazen"])


def table_line(row: dict[str, Any]) -> str:
    (shape,) = row["bench"]["shapes"].values()
    times = (f"{row['ms'].get(side, np.nan):.4g}" for side in (*PEERS, "brazen"))
    cells = [row["title"], "x".join(map(str, shape)), *times, f"{speed_up(row):.2f}x"]
    return "| " + " | ".join([*cells, f"{row['error']:.0e} ({row['peer_error']:.0e})"]) + " |"


def print_worst_steps(case: cpu.Case, options: argparse.Namespace, gflops: float) -> None:
    engine, rates = case.folder / "fp32.brz", (BYTES_PER_MS * options.threads, 1e6 * gflops)
    report = json.loads(cpu.brazen(options.threads, "bench", engine, "--layers", "--json")[0])
    for feeder, step in itertools.pairwise(report["steps"]):
        if feeder["ms"] == 0:  # it runs inside the next step
            step["flops"] += feeder["flops"]
    print(f"\n{case.title}", *floors.worst_steps(report, options.steps, rates), sep="\n")


def parse_options() -> argparse.Namespace:
    parser = cpu.option_parser(__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"of {', '.join(CASES)}")
    parser.add_argument("--steps", type=int, default=5, help="how many of the worst to show")
    parser.add_argument("--keep", type=Path, help="keep the exported models in this folder")
    return parser.parse_args()


def main() -> int:
    options, rows = parse_options(), {}
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(1, cpu.PROCESSES) as pytorch:
            folder = options.keep or Path(scratch)
            cases = {name: load_case(name, folder / name, pytorch) for name in options.cases}
        print("| Model | Input | ONNX Runtime, ms | OpenVINO, ms | Brazen, ms | Speed-up ", end="")
        print("| Error (peers') |\n" + "|---" * 7 + "|")
        for name, case in cases.items():
            rows[name] = cpu.measure(case, options, with_one_thread=False)
            print(table_line(rows[name]), flush=True)
        for title, names in {"Tuned": TUNED, "Untuned": UNTUNED, "All": CASES}.items():
            if gains := [speed_up(row) for name, row in rows.items() if name in names]:
                mean = statistics.geometric_mean(gains)
                print(f"\n{title}: geometric mean {mean:.2f}x, least {min(gains):.2f}x")
        if options.steps:
            peak = cpu.measure_peak(Path(scratch), options.threads)
            for case in cases.values():
                print_worst_steps(case, options, peak)
    return 0 if all(row["error"] < cpu.TOLERANCE for row in rows.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
