"""Decode, random-resized crop and flip to 224², on the corpus photographs.

Each reading is of whole passes, so nothing that was prefetched counts and nothing runs on between
rounds. The peers are handed their crops and flips for free, and may decode at a reduced scale too.
"""

import ctypes
import io
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import warmset
from bench import icecube
from bench.cold import cold_loads, limits
from bench.harness import CORES, OUT, Contender, loops, timed_cold
from bench.records import TF_DATA, parsed
from warmset.image import BoundImage

CORPUS = Path(os.environ.get("WARMSET_CORPUS", OUT.parents[2] / "shared" / "corpus"))
SIDE, BATCH = 224, 32
STEPS = {"crop": "random", "hflip": 0.5}
RECORDS = 5000

OURS, DECODED = "warmset", "decoded once to 256²"
SMOOTH, PLAIN = "tf.data, antialiased", "tf.data, not antialiased"
FFCV = "FFCV"
LOADER, BARE = "DataLoader with Pillow", "limit: libjpeg-turbo alone, on the same crops"


def photographs(side):
    files = [path.read_bytes() for path in sorted(CORPUS.glob("photos/*.jpg"))]
    for index, data in enumerate(files if side else ()):
        out = io.BytesIO()
        opened(data).resize((side, side), Image.LANCZOS).save(out, "JPEG", quality=90)
        files[index] = out.getvalue()
    return files


def opened(data):
    return Image.open(io.BytesIO(data))


def draw_crops(files, rows):
    """Rows of (file, top, left, height, width, reduction) at the reduced scale, and the flips."""
    bound = BoundImage(warmset.Image(SIDE, **STEPS), None)
    sizes = [opened(data).size[::-1] for data in files]
    crops, flips = [], []
    for row in range(rows):
        chosen = bound.choices(sizes[row % len(files)], row)
        reduction = max(r for r in (1, 2, 4, 8) if r == 1 or min(chosen["crop"][2:]) >= SIDE * r)
        crops.append([row % len(files), *(n // reduction for n in chosen["crop"]), reduction])
        flips.append(chosen["hflip"])
    return np.array(crops), np.array(flips)


def check(pixels, files, crop, flip):
    """Close enough to tell the right crop from another, for every filter here."""
    top, left, height, width = crop[1:5] * crop[5]
    box = opened(files[crop[0]]).crop((left, top, left + width, top + height))
    expected = np.asarray(box.resize((SIDE, SIDE), Image.BILINEAR))[:, :: -1 if flip else 1]
    assert np.abs(np.asarray(pixels, float) - expected).mean() < 8


def pass_rate(batches, rows, seconds):
    """Images per second over whole passes, each of which must give every row once."""
    began, passes = time.perf_counter(), []
    while (elapsed := time.perf_counter() - began) < seconds:
        passes.append([np.array(batch["id"]) for batch in batches])
    for ids in passes:
        assert np.array_equal(np.sort(np.concatenate(ids)), np.arange(rows))
    return rows * len(passes) / elapsed


def with_warmset(side, rows, seconds):
    files = photographs(side)
    images = [files[row % len(files)] for row in range(rows)]
    ids = np.arange(rows)
    ds = warmset.put("files", {"image": images, "id": ids, "label": ids % 5})
    for row, pixels in enumerate(
        ds.batches(4, decode={"image": warmset.Image(SIDE)}).peek()["image"]
    ):
        check(pixels, files, np.array([row, 0, 0, *opened(files[row]).size[::-1], 1]), False)

    bound = BoundImage(warmset.Image(SIDE, **STEPS), None)
    for row, data in enumerate(files[:8]):
        chosen = bound.choices(opened(data).size[::-1], row)
        crop = np.array([row, *chosen["crop"], 1])
        check(bound.decode_one(data, row), files, crop, chosen["hflip"])

    def batches(source, blend=None, **steps):
        decode = {"image": warmset.Image(SIDE, **STEPS, **steps)}
        return source.batches(BATCH, seed=0, decode=decode, blend=blend)

    streams = {OURS: batches(ds)}
    if side:
        once = ds.batches(BATCH, decode={"image": warmset.Image(256)})
        decoded = warmset.put("decoded", iter(once))
        heavy = {"rotate": 15, "mean": 0.45, "std": 0.22, "dtype": "bfloat16"}
        heavy["blend"] = warmset.CutMix("label", classes=5)
        streams |= {
            ("more", DECODED): batches(decoded),
            ("more", "from JPEG, with rotation, CutMix and bfloat16"): batches(ds, **heavy),
            ("more", "decoded once, with the same"): batches(decoded, **heavy),
            ("more", "decoded once, to float32"): batches(decoded, dtype="float32"),
            ("more", "decoded once, with resize=False"): batches(decoded, resize=False),
        }
    while True:
        yield {label: pass_rate(stream, rows, seconds) for label, stream in streams.items()}


def with_tf_data(side, rows, seconds):
    import tensorflow as tf

    files = photographs(side)
    crops, flips = draw_crops(files, rows)
    stored, reductions = tf.constant(files), sorted(set(crops[:, 5].tolist()))

    def pipeline(antialias):
        def one(row, crop, branch, flip):
            def decoder(ratio):
                return lambda: tf.io.decode_and_crop_jpeg(stored[crop[0]], crop[1:5], 3, ratio)

            image = tf.switch_case(branch, [decoder(ratio) for ratio in reductions])
            image = tf.image.resize(image, (SIDE, SIDE), antialias=antialias)
            return {
                "id": row,
                "image": tf.cond(flip, lambda: tf.reverse(image, [1]), lambda: image),
            }

        branches = np.searchsorted(reductions, crops[:, 5]).astype(np.int32)
        plan = (np.arange(rows), crops.astype(np.int32), branches, flips)
        mapped = tf.data.Dataset.from_tensor_slices(plan).map(one, CORES, deterministic=False)
        return mapped.batch(BATCH, drop_remainder=True).prefetch(2)

    streams = {SMOOTH: pipeline(True), PLAIN: pipeline(False)}
    for stream in streams.values():
        batch = next(iter(stream))
        for row, pixels in zip(batch["id"].numpy()[:4], batch["image"], strict=False):
            check(pixels, files, crops[row], flips[row])
    while True:
        yield {label: pass_rate(stream, rows, seconds) for label, stream in streams.items()}


class Crops:
    """Gives a DataLoader whole batches, so that each image is copied only once."""

    def __init__(self, files, rows):
        self.files = files
        self.crops, self.flips = draw_crops(files, rows)

    def __len__(self):
        return len(self.crops) // BATCH

    def __getitem__(self, step):
        ids = np.arange(BATCH) + step * BATCH
        return {"id": ids, "image": np.stack([self.one(row) for row in ids])}

    def one(self, row):
        file, top, left, height, width, reduction = self.crops[row].tolist()
        image = opened(self.files[file])
        image.draft("RGB", (image.width // reduction, image.height // reduction))
        image = image.resize((SIDE, SIDE), Image.BILINEAR, (left, top, left + width, top + height))
        return np.asarray(image.transpose(Image.FLIP_LEFT_RIGHT) if self.flips[row] else image)


def with_data_loader(side, rows, seconds):
    from torch.utils.data import DataLoader

    crops = Crops(photographs(side), rows)
    workers = {"num_workers": CORES, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(crops, batch_size=None, **workers)
    for row, pixels in enumerate(next(iter(loader))["image"][:4].numpy()):
        check(pixels, crops.files, crops.crops[row], crops.flips[row])
    while True:
        yield {LOADER: pass_rate(loader, rows, seconds)}


def with_ffcv(side, rows, seconds):
    """It draws its own crops, by the same rule, from its own encoding of the photographs."""
    from ffcv import DatasetWriter, Loader
    from ffcv.fields import IntField, RGBImageField, decoders
    from ffcv.loader import OrderOption
    from ffcv.transforms import RandomHorizontalFlip

    files = photographs(side)

    def make(folder):
        pixels = [np.asarray(opened(data).convert("RGB")) for data in files]
        fields = {"image": RGBImageField("jpg", jpeg_quality=90), "id": IntField()}
        writer = DatasetWriter(str(folder / "images.beton"), fields, num_workers=CORES)
        writer.from_indexed_dataset([(pixels[row % len(files)], row) for row in range(rows)])

    def loader(*steps):
        pipelines = {"image": list(steps), "id": [decoders.IntDecoder()]}
        return Loader(path, BATCH, CORES, order=OrderOption.RANDOM, pipelines=pipelines)

    [path], _ = icecube.cached(f"photographs-{side}-{rows}-ffcv", make)
    centred = loader(decoders.CenterCropRGBImageDecoder((SIDE, SIDE), 1))
    for images, ids in centred:
        width, height = opened(files[file := ids[0, 0] % len(files)]).size
        least = min(width, height)
        crop = np.array([file, (height - least) // 2, (width - least) // 2, least, least, 1])
        check(images[0], files, crop, False)
    cropped = loader(
        decoders.RandomResizedCropRGBImageDecoder((SIDE, SIDE)), RandomHorizontalFlip()
    )

    class Passes:
        def __iter__(self):
            return ({"id": ids[:, 0]} for _, ids in cropped)

    while True:
        yield {FFCV: pass_rate(Passes(), rows, seconds)}


def bare_decoding(side, rows, seconds):
    files = photographs(side)
    crops, _ = draw_crops(files, rows)
    decode = loops("jpeg_loop").decode_crops
    decode.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t]
    pointers, sizes = (ctypes.c_char_p * len(files))(*files), np.array([len(f) for f in files])
    # A crop is widened to whole blocks.
    outs = np.zeros((CORES, crops[:, 3].max(), crops[:, 4].max() + 32, 3), np.uint8)

    def run(part, out):
        layout = part.ctypes.data, len(part), out.ctypes.data, out.strides[0]
        return decode(pointers, sizes.ctypes.data, *layout)

    _, _, left, height, width, _ = crops[0]
    skipped = left - run(crops[:1], outs[0])
    box = Image.fromarray(outs[0, :height, skipped : skipped + width])
    check(box.resize((SIDE, SIDE), Image.BILINEAR), files, crops[0], False)

    def work(out, parts):
        for part in parts:
            run(part, out)

    class Passes:
        def __iter__(self):
            parts = iter(np.split(crops, rows // 8))
            list(pool.map(work, outs, [parts] * CORES))
            yield {"id": np.arange(rows)}

    with ThreadPoolExecutor(CORES) as pool:
        while True:
            yield {BARE: pass_rate(Passes(), rows, seconds)}


def write_records(folder):
    import tensorflow as tf

    files = photographs(512)
    for shard, rows in enumerate(np.split(np.arange(RECORDS), 10)):
        with tf.io.TFRecordWriter(str(folder / f"{shard}.tfrec")) as writer:
            for row in rows:
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(files[row % len(files)])
                example.features.feature["id"].int64_list.value.append(row)
                writer.write(example.SerializeToString())


def cold_records():
    paths, _ = icecube.cached("photographs", write_records)
    files = photographs(512)

    def check_loaded(ds):
        assert np.array_equal(ds["id"], np.arange(RECORDS))
        assert all(bytes(data) == files[row % len(files)] for row, data in enumerate(ds["image"]))

    gigabytes = sum(map(os.path.getsize, paths)) / 1e9
    yield from cold_loads(OURS, lambda: warmset.load(paths), check_loaded, paths, gigabytes)


def cold_records_with_tf_data():
    import tensorflow as tf

    paths, _ = icecube.cached("photographs", write_records)
    files, size = photographs(512), sum(map(os.path.getsize, paths))
    kinds = {"image": tf.string, "id": tf.int64}
    pipeline = parsed(paths, {k: tf.io.FixedLenFeature([], v) for k, v in kinds.items()}, size=64)
    for figures in limits(paths, size, size / 1e9):
        seconds, batches = timed_cold(lambda: list(pipeline), paths, 2 * size)
        rows = {
            i: data
            for b in batches
            for i, data in zip(b["id"].numpy(), b["image"].numpy(), strict=True)
        }
        assert rows == {row: files[row % len(files)] for row in range(RECORDS)}
        yield {TF_DATA: size / 1e9 / seconds} | figures


def compare(report, side, batches_per_core):
    what = f"{side}² JPEGs" if side else "full-size JPEGs"
    arguments = side, batches_per_core * BATCH * CORES, report.seconds
    functions = [with_warmset, with_tf_data, with_data_loader, bare_decoding]
    functions += [with_ffcv] * (not report.quick)
    figures = report.race(*(Contender(function, arguments) for function in functions))
    title = "Decode, crop and flip to 224²"
    report.table(f"{title}, {what}", "images/s", figures, chart=title if side else None)
    ours, plain = figures.median(OURS), figures.median(PLAIN)
    report.target(
        f"{what} against the faster of antialiased tf.data and DataLoader",
        ours / figures.best(SMOOTH, LOADER),
        at_least=2,
    )
    report.target(f"{what} against tf.data without antialiasing", ours / plain, at_least=1.3)
    report.target(f"{what} against libjpeg-turbo alone", ours / figures.median(BARE), at_least=0.8)
    if side:
        report.target(
            f"a set decoded once against tf.data without antialiasing on {what}",
            figures.median(("more", DECODED)) / plain,
            at_least=8,
        )
        report.table(f"warmset with other steps, {what}", "images/s", figures.only("more"))


def run(report):
    if not any(CORPUS.glob("photos/*.jpg")):
        report.note(f"The image benchmarks could not run: {CORPUS / 'photos'} has no JPEG files.")
        return
    compare(report, 512, 8 if report.quick else 16)
    compare(report, None, 3 if report.quick else 6)
    figures = report.race(Contender(cold_records), Contender(cold_records_with_tf_data))
    report.table("Cold load of TFRecords of 512² JPEGs", "GB/s", figures)
