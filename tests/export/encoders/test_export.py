import json
import shutil
from itertools import product

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from attendant.core.errors import BundleError, CheckpointError, ExportError
from attendant.export.encoders import pipeline
from attendant.export.images import sample_images
from attendant.export.pipeline import export_bundle
from attendant.runtime.backends.encoder import load_runner
from attendant.runtime.bundle.encoder import PADDED, open_encoder_bundle
from attendant.runtime.encoder_tokenizer import EncoderTokenizer
from attendant.runtime.pixels import fitted
from tests import tiny_decoders
from tests import tiny_encoders as tiny

TEXTS = ["the cat", "Anna lives in Oslo, the house is 12.", "a", "the cat is in the house " * 2]


def outputs(bundle, texts):
    return load_runner(bundle, 1).run(EncoderTokenizer(bundle.folder).read(texts))


def exported(folder, precision="fp32", **options):
    out = folder.with_name(f"{folder.name}-{precision}")
    return export_bundle(str(folder), out, precision=precision, **options).bundle


TASKS = ["embedding", "classification", "fill-mask", "entities", "answer"]
FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "mpnet", "modernbert"]


@pytest.mark.parametrize(
    ("family", "task"), [*product(FAMILIES, TASKS), ("nomic_bert", "embedding")]
)
def test_each_family_and_task_gives_what_transformers_does(family, task, tmp_path):
    folder = tiny.save_checkpoint(tmp_path / "model", family, task)
    model, tokenizer = tiny.load_reference(folder, task)
    texts = [f"{text} {tokenizer.mask_token}" if task == "fill-mask" else text for text in TEXTS]
    texts += [("the cat", "is in Oslo")] * (task != "fill-mask")
    bundle = exported(folder)
    assert bundle.manifest.plain is None
    for text, found in zip(texts, outputs(bundle, texts), strict=True):
        inputs = tokenizer(*([text] if isinstance(text, str) else text), return_tensors="pt")
        with torch.no_grad():
            theirs = model(**inputs)
        if task == "embedding":
            expected = theirs.last_hidden_state.mean(1)
        elif task == "answer":
            expected = torch.cat([theirs.start_logits, theirs.end_logits]).T
        elif task == "fill-mask":
            expected = theirs.logits[inputs.input_ids == tokenizer.mask_token_id]
        else:
            expected = theirs.logits.reshape(-1, theirs.logits.shape[-1])
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["viewer", "swin"])
def test_an_image_classifier_gives_what_transformers_does(encoders, name):
    bundle, (model, processor) = encoders.bundle(name), encoders.reference(name)
    assert (bundle.manifest.plain is None) == (name == "viewer")
    images = sample_images(seed=7)
    found = load_runner(bundle, 1).run([fitted(each, bundle.manifest.inputs) for each in images])
    expected = model(**processor(images, return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-4)


def test_bigbird_is_traced_on_both_sides_of_its_switch_to_sparse_attention(encoders):
    bundle = encoders.bundle("bigbird")
    assert bundle.manifest.plain.free_tokens == (5 + 2 * 2) * 4
    assert PADDED in bundle.manifest.sha256
    for text, padding in (("the cat", False), ("the cat sat there " * 6, "max_length")):
        model, tokenizer = tiny.load_reference(encoders.checkpoint("bigbird"), "classification")
        inputs = tokenizer(text, padding=padding, max_length=96, return_tensors="pt")
        expected = model(**inputs).logits.detach()
        assert (model.bert.attention_type == "block_sparse") == bool(padding)
        np.testing.assert_allclose(outputs(bundle, [text])[0], expected, atol=1e-4)


def test_a_bert_with_one_segment_reads_pairs(tmp_path):
    folder = tiny.save_checkpoint(tmp_path / "model", "bert", "classification", type_vocab_size=1)
    assert outputs(exported(folder), [("a", "b")])[0].shape == (1, 3)


def test_an_embedder_with_odd_heads_is_refused(tmp_path):
    with pytest.raises(ExportError, match="heads are 15 wide"):
        exported(tiny.save_checkpoint(tmp_path / "model", "bert", "embedding", hidden_size=30))


@pytest.mark.parametrize("setting", [{"hidden_act": "mish"}, {"hidden_size": 30}])
def test_a_bert_with_a_setting_of_its_own_is_traced(tmp_path, setting):
    folder = tiny.save_checkpoint(tmp_path / "model", "bert", "entities", **setting)
    bundle = exported(folder, "int8")
    assert (bundle.manifest.precision, bundle.manifest.plain.free_tokens) == ("fp32", None)
    model, tokenizer = tiny.load_reference(folder, "entities")
    expected = model(**tokenizer(TEXTS[1], return_tensors="pt")).logits[0].detach()
    np.testing.assert_allclose(outputs(bundle, TEXTS)[1], expected, atol=1e-4)


@pytest.mark.parametrize("size", [(50, 37), (37, 500), (32, 32)])
def test_a_processor_that_crops_is_followed(tmp_path, size):
    folder = tiny.save_checkpoint(tmp_path / "model", "vit", "image-classification")
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}, crop_pct=0.8)
    processor.save_pretrained(folder)
    image = sample_images()[0].resize(size)
    theirs = processor(image, do_rescale=False, do_normalize=False, return_tensors="np")
    ours = fitted(image, exported(folder).manifest.inputs).transpose(2, 0, 1)
    np.testing.assert_array_equal(ours, theirs["pixel_values"][0])


def test_a_strip_is_cropped_without_being_enlarged_whole(encoders):
    images = encoders.bundle("viewer").manifest.inputs.model_copy(update={"resize": 4000})
    assert fitted(Image.new("RGB", (1, 1_000_000), "red"), images)[0, 0].tolist() == [255, 0, 0]


def test_a_processor_that_does_more_is_refused(tmp_path):
    folder = tiny.save_checkpoint(tmp_path / "model", "vit", "image-classification")
    transformers.MobileViTImageProcessorPil(size=32, crop_size=32).save_pretrained(folder)
    with pytest.raises(ExportError, match="all that a bundle can do"):
        exported(folder)


def test_the_modules_of_sentence_transformers_are_followed(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    body = tiny.save_checkpoint(tmp_path / "body", "roberta", "embedding")
    old = tiny.add_modules(
        shutil.copytree(body, tmp_path / "old"),
        ["max_tokens", "cls_token"],
        max_seq_length=60,
        do_lower_case=True,
    )
    modes = ("lasttoken", "weightedmean", "mean_sqrt_len_tokens")
    stack = [modules.Transformer(str(body)), modules.Pooling(32, modes), modules.Dense(96, 8)]
    SentenceTransformer(
        modules=stack, prompts={"q": "query: "}, default_prompt_name="q", truncate_dim=6
    ).save(str(tmp_path / "new"), create_model_card=False)
    for folder, tokens in ((old, 60), (tmp_path / "new", 64)):
        bundle, expected = exported(folder), SentenceTransformer(str(folder)).encode(TEXTS)
        texts = [bundle.manifest.embedding.prompt + text for text in TEXTS]
        assert bundle.manifest.inputs.max_tokens == tokens
        np.testing.assert_allclose(np.concatenate(outputs(bundle, texts)), expected, atol=1e-4)


def list_modules(folder, *kinds):
    paths = {"Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "2_Normalize"}
    listed = [
        {
            "path": paths.get(kind, ""),
            "type": kind if "." in kind else f"sentence_transformers.models.{kind}",
        }
        for kind in kinds
    ]
    (folder / "modules.json").write_text(json.dumps(listed))


@pytest.mark.parametrize(
    "kinds",
    [
        ("Transformer", "Pooling", "Normalize", "LSTM"),
        ("Transformer", "Dense"),
        ("Transformer",),
        ("MLMTransformer", "SpladePooling"),
        ("custom.Transformer", "Pooling"),
        (),
    ],
)
def test_a_stack_of_modules_that_is_not_implemented_is_refused(encoders, tmp_path, kinds):
    list_modules(shutil.copytree(encoders.checkpoint("embedder"), tmp_path / "model"), *kinds)
    with pytest.raises(CheckpointError, match=f"{', '.join(kinds)}.*; supported"):
        exported(tmp_path / "model")


@pytest.mark.parametrize(
    ("file", "setting"),
    [
        ("sentence_bert_config.json", {"query_length": 32}),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}),
        ("sentence_roberta_config.json", {"processing_kwargs": {"text": {"max_length": 9}}}),
        ("2_Normalize/config.json", {"module_input_name": "token_embeddings"}),
    ],
)
def test_a_modules_setting_that_is_not_implemented_is_refused(encoders, tmp_path, file, setting):
    folder = shutil.copytree(encoders.checkpoint("embedder"), tmp_path / "model")
    (folder / "sentence_bert_config.json").unlink()
    (folder / "2_Normalize").mkdir()
    (folder / file).write_text(json.dumps(setting))
    with pytest.raises(CheckpointError, match=next(iter(setting))):
        exported(folder)


def test_an_embedder_of_another_family_is_not_exported_as_a_model_that_writes(tmp_path):
    folder = tiny_decoders.save_checkpoint(tmp_path / "model", "gpt2")
    with pytest.raises(CheckpointError, match=r"embedding model .* 'gpt2'"):
        exported(tiny.add_modules(folder, ["lasttoken"]))


def test_a_nomic_config_that_transformers_would_misread_is_refused(tmp_path):
    folder = tiny.save_checkpoint(
        tmp_path / "model", "nomic_bert", "embedding", rotary_emb_base=500
    )
    with pytest.raises(CheckpointError, match="does not read rotary_emb_base; set rope_theta"):
        exported(folder)


def test_a_cross_encoder_that_sentence_transformers_saved_stays_a_classifier(encoders, tmp_path):
    from sentence_transformers import CrossEncoder

    theirs = CrossEncoder(str(encoders.checkpoint("ranker")), activation_fn=torch.nn.Identity())
    theirs.save_pretrained(str(tmp_path / "model"), create_model_card=False)
    assert (tmp_path / "model/modules.json").exists()
    (found,) = outputs(exported(tmp_path / "model"), [("cat", "the house")])
    np.testing.assert_allclose(found[0], theirs.predict([("cat", "the house")]), atol=1e-4)


@pytest.mark.parametrize("name", ["embedder", "classifier", "tagger"])
def test_in_int8_a_result_does_not_depend_on_its_batch(encoders, name):
    bundle = encoders.bundle(name, "int8")
    assert bundle.manifest.precision == "int8"
    for text, together in zip(TEXTS, outputs(bundle, TEXTS), strict=True):
        np.testing.assert_array_equal(outputs(bundle, [text])[0], together)


def test_a_model_that_int8_harms_is_kept_in_fp32(encoders, tmp_path, monkeypatch):
    monkeypatch.setitem(pipeline.TOLERANCE, "int8", 1e-3)
    bundle = export_bundle(str(encoders.checkpoint("embedder")), tmp_path, precision="int8").bundle
    assert open_encoder_bundle(tmp_path).manifest.precision == "fp32"
    np.testing.assert_array_equal(
        outputs(bundle, TEXTS), outputs(encoders.bundle("embedder"), TEXTS)
    )


def test_a_bundle_for_a_gpu_is_in_fp16_and_near_fp32(encoders, tmp_path):
    bundle = export_bundle(str(encoders.checkpoint("embedder")), tmp_path, device="cuda").bundle
    assert bundle.manifest.precision == "fp16"
    expected = outputs(encoders.bundle("embedder"), TEXTS)
    np.testing.assert_allclose(outputs(bundle, TEXTS), expected, atol=5e-3)


def test_a_bundle_that_disagrees_is_not_written(encoders, tmp_path, monkeypatch):
    monkeypatch.setattr("attendant.export.lowering.tracing.Tracer.tanh", lambda _, x: x)
    with pytest.raises(ExportError, match="disagrees"):
        export_bundle(str(encoders.checkpoint("classifier")), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_classifier_without_its_head_is_refused(tmp_path):
    folder = tiny.save_checkpoint(tmp_path / "model", "big_bird", "embedding")
    config = json.loads((folder / "config.json").read_text())
    config["architectures"] = ["BigBirdForSequenceClassification"]
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(CheckpointError, match=r"lacks the weights 'classifier\."):
        exported(folder)


def test_a_damaged_bundle_is_refused(encoders, tmp_path):
    copy = shutil.copytree(encoders.bundle("classifier").folder, tmp_path / "copy")
    (copy / "head.onnx").write_bytes(b"")
    with pytest.raises(BundleError, match=r"head\.onnx does not match"):
        open_encoder_bundle(copy)


@pytest.mark.parametrize(("name", "text"), [("tagger", "a</s><s>b"), ("classifier", "[SEP] [CLS]")])
def test_a_special_token_in_a_text_is_that_token_or_if_asked_text(encoders, name, text):
    folder = encoders.bundle(name).folder
    (passage,) = EncoderTokenizer(folder).read([text])
    assert passage.ids.tolist() == encoders.reference(name)[1](text).input_ids
    (passage,) = EncoderTokenizer(folder, as_text=True).read([text])
    assert not set(passage.ids[1:-1]) & {passage.ids[0], passage.ids[-1]}
