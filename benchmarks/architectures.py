"""Small models of real architectures with random weights, each as a loss of its inputs."""

import torch
import transformers as hf
from torch import nn

WORDS, WIDTH, LENGTH, CLASSES = 256, 64, 32, 10
_DECODER = {
    "vocab_size": WORDS,
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
}
_ENCODER = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_attention_heads": 4}


def _text(model):
    ids = torch.randint(1, WORDS, (2, LENGTH))
    return model, {"input_ids": ids, "labels": ids}


def _images(model, size=32):
    return model, {"pixel_values": torch.randn(4, 3, size, size), "labels": torch.arange(4)}


def _decoder(name, **extra):
    def build(layers):
        config = hf.AutoConfig.for_model(name, num_hidden_layers=layers, **_DECODER | extra)
        return _text(hf.AutoModelForCausalLM.from_config(config))

    return build


def _gpt2(layers):
    config = hf.GPT2Config(vocab_size=WORDS, n_embd=WIDTH, n_head=4, n_layer=layers)
    return _text(hf.GPT2LMHeadModel(config))


def _bert(layers):
    config = hf.BertConfig(vocab_size=WORDS, num_hidden_layers=layers, **_ENCODER)
    model, inputs = _text(hf.BertForMaskedLM(config))
    padding = torch.arange(LENGTH) < torch.tensor([[LENGTH], [LENGTH - 9]])
    return model, inputs | {"attention_mask": padding.long()}


def _t5(layers):
    sizes = {"d_model": WIDTH, "d_ff": 2 * WIDTH, "d_kv": 16, "num_heads": 4}
    config = hf.T5Config(vocab_size=WORDS, num_layers=layers, decoder_start_token_id=0, **sizes)
    return _text(hf.T5ForConditionalGeneration(config))


def _vit(layers):
    sizes = {"image_size": 32, "patch_size": 8, "num_labels": CLASSES}
    config = hf.ViTConfig(num_hidden_layers=layers, **sizes, **_ENCODER)
    return _images(hf.ViTForImageClassification(config))


def _resnet(layers):
    sizes = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [layers // 2] * 2}
    config = hf.ResNetConfig(layer_type="basic", num_labels=CLASSES, **sizes)
    return _images(hf.ResNetForImageClassification(config))


def _convnext(layers):
    sizes = {"num_stages": 2, "hidden_sizes": [16, 32], "depths": [layers // 2] * 2}
    config = hf.ConvNextConfig(num_labels=CLASSES, layer_scale_init_value=0.5, **sizes)
    return _images(hf.ConvNextForImageClassification(config))


def _swin(layers):
    sizes = {"image_size": 32, "embed_dim": 16, "depths": [layers], "num_heads": [2]}
    config = hf.SwinConfig(window_size=4, num_labels=CLASSES, **sizes)
    return _images(hf.SwinForImageClassification(config))


class _UNet(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.first = nn.Conv2d(3, 16, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(4, 16), nn.SiLU(), nn.Conv2d(16, 16, 3, padding=1))
            for _ in range(layers)
        )
        self.last = nn.Conv2d(32, CLASSES, 1)

    def forward(self, pixel_values, labels):
        skip = self.first(pixel_values)
        x = nn.functional.avg_pool2d(skip, 2)
        for block in self.blocks:
            x = x + block(x)
        x = nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
        logits = self.last(torch.cat([x, skip], 1))
        return {"loss": nn.functional.cross_entropy(logits.mean((2, 3)), labels), "logits": logits}


class _Recurrent(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.table, self.last = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.lstm = nn.LSTM(WIDTH, WIDTH, layers, batch_first=True)

    def forward(self, input_ids, labels):
        logits = self.last(nn.functional.gelu(self.lstm(self.table(input_ids) * 0.3)[0]))
        return {"loss": nn.functional.cross_entropy(logits.mT, labels), "logits": logits}


def _whisper(layers):
    sizes = {"d_model": WIDTH, "num_mel_bins": 16, "max_source_positions": LENGTH}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": layers // 2, f"{side}_attention_heads": 4}
        sizes[f"{side}_ffn_dim"] = 2 * WIDTH
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    config = hf.WhisperConfig(vocab_size=WORDS, **sizes, **tokens)
    model, inputs = _text(hf.WhisperForConditionalGeneration(config))
    return model, {"input_features": torch.randn(2, 16, 2 * LENGTH), "labels": inputs["labels"]}


def _wav2vec2(layers):
    front = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    sizes = {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
    config = hf.Wav2Vec2Config(
        num_hidden_layers=layers, num_labels=CLASSES, mask_time_prob=0, **front, **sizes, **_ENCODER
    )
    inputs = {"input_values": torch.randn(4, 400), "labels": torch.arange(4)}
    return hf.Wav2Vec2ForSequenceClassification(config), inputs


def _deberta(layers):
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8}
    config = hf.DebertaV2Config(vocab_size=WORDS, num_hidden_layers=layers, **relative, **_ENCODER)
    return _text(hf.DebertaV2ForMaskedLM(config))


def _mamba(layers):
    config = hf.MambaConfig(
        vocab_size=WORDS, hidden_size=32, state_size=4, num_hidden_layers=layers
    )
    model, inputs = _text(hf.MambaForCausalLM(config))
    return model, {key: ids[:, :6] for key, ids in inputs.items()}


def _classifier(name, **extra):
    def build(layers):
        sizes = {key: [layers // 2] * 2 if value is None else value for key, value in extra.items()}
        config = hf.AutoConfig.for_model(name, num_labels=CLASSES, **sizes)
        return _images(hf.AutoModelForImageClassification.from_config(config))

    return build


ARCHITECTURES = {
    "llama": _decoder("llama"),
    "gpt2": _gpt2,
    "resnet": _resnet,
    "mixtral": _decoder("mixtral", num_local_experts=4),
    "gemma2": _decoder("gemma2", sliding_window=16),
    "bert": _bert,
    "t5": _t5,
    "vit": _vit,
    "convnext": _convnext,
    "unet": lambda layers: _images(_UNet(layers), size=16),
    "swin": _swin,
    "qwen3": _decoder("qwen3"),
}
OTHERS = {
    "mamba": _mamba,
    "whisper": _whisper,
    "wav2vec2": _wav2vec2,
    "deberta": _deberta,
    "lstm": lambda layers: _text(_Recurrent(layers)),
    "bloom": _decoder("bloom"),
    "gpt_oss": _decoder("gpt_oss", num_local_experts=4, num_experts_per_tok=2, sliding_window=16),
    "regnet": _classifier(
        "regnet", embedding_size=16, hidden_sizes=[16, 32], groups_width=8, depths=None
    ),
    "segformer": _classifier(
        "segformer", num_encoder_blocks=2, hidden_sizes=[16, 32], sr_ratios=[2, 1], depths=None
    ),
}


def build(name, layers=2, device="cpu", dtype=torch.float32):
    """The model, and its keyword arguments."""
    torch.manual_seed(0)
    model, inputs = (ARCHITECTURES | OTHERS)[name](layers)
    inputs = {k: v.to(device, dtype if v.is_floating_point() else None) for k, v in inputs.items()}
    return model.to(device, dtype), inputs
