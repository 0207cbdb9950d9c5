"""Pretrained vision, translation and speech models, each as a function from a batch to one result a row.

    python tests/workloads/models.py NAME...

prints the digest of each model's result.
"""

import json
import sys

import torch
import transformers

import samebits as sb
import samebits.torch as sbt


def resnet():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return lambda images: model(images).logits, torch.randn(3, 3, 96, 96)


def dinov2():
    """At this size it also interpolates its position embeddings."""
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return lambda images: model(images).last_hidden_state, torch.randn(3, 3, 70, 98)


def _generated(model, inputs, **options):
    result = model.generate(
        inputs,
        min_new_tokens=4,
        max_new_tokens=4,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return torch.stack(result.logits, 1)


def t5():
    """Token 0 is padding."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    return lambda ids: _generated(model, ids, attention_mask=(ids != 0).long()), torch.randint(
        3, 30000, (3, 11)
    )


def whisper():
    """From the waveform, so that the spectrogram is covered too."""
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    extractor = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")

    def transcribe(sound):
        features = extractor(list(sound.numpy()), sampling_rate=16000, return_tensors="pt").input_features
        prompt = torch.tensor([50258, 50259, 50359, 50363]).expand(len(sound), -1)
        return model(features, decoder_input_ids=prompt).logits

    return transcribe, torch.randn(2, 8000) / 10


MODELS = {"resnet-50": resnet, "dinov2-small": dinov2, "t5-small": t5, "whisper-tiny": whisper}


def load(name):
    with sbt.invariant():
        torch.manual_seed(0)
        function, batch = MODELS[name]()
    return torch.no_grad()(function), batch


def digest(name):
    function, batch = load(name)
    return sb.digest(sbt.wrap(function)(batch[:1]))


if __name__ == "__main__":
    json.dump({name: digest(name) for name in sys.argv[1:]}, sys.stdout)
