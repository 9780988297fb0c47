"""Fine-tunes a text classifier with sdbs.transformers.Trainer, on batches of similar lengths.

    python examples/train_transformers.py --model distilbert/distilbert-base-uncased
    torchrun --nproc-per-node=2 examples/train_transformers.py

Without --model it trains a tiny BERT from nothing, which needs no download. The reviews are made up
here, so that no dataset is needed either.
"""

import argparse
import tempfile
from typing import Any

import numpy as np
import torch
import transformers

import sdbs

VERDICTS = (["dull", "awful", "clumsy", "tedious"], ["great", "moving", "clever", "splendid"])
FILLER = ["the", "film", "plot", "was", "and", "cast", "rather", "its", "ending", "music"]


def reviews(count: int) -> list[dict[str, Any]]:
    rng, rows = np.random.default_rng(0), []
    for label in rng.integers(2, size=count).tolist():
        words = [*rng.choice(FILLER, rng.integers(2, 30)), *rng.choice(VERDICTS[label], 2)]
        rows.append({"text": " ".join(rng.permutation(words)), "label": label})
    return rows


def tiny_bert() -> tuple[Any, Any]:
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLER, *VERDICTS[0], *VERDICTS[1]]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    return tokenizer, transformers.BertForSequenceClassification(config)


def accuracy(result: Any) -> dict[str, float]:
    return {"accuracy": (result.predictions.argmax(-1) == result.label_ids).mean()}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a name on the Hugging Face hub, or a folder")
    name = parser.parse_args(arguments).model
    transformers.set_seed(0)
    if name:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
    else:
        tokenizer, model = tiny_bert()

    def tokenize(row: dict[str, Any]) -> dict[str, Any]:
        return {**tokenizer(row["text"], truncation=True), "labels": row["label"]}

    def batches(rows: sdbs.Dataset) -> sdbs.Dataset:
        # The cache gives bucket the lengths, and so gives the Trainer a number of steps.
        return rows.map(tokenize, threads=1).cache().bucket(512, pad=tokenizer.pad_token_id)

    rows = sdbs.from_sequence(reviews(700))
    with tempfile.TemporaryDirectory() as folder:
        options = transformers.TrainingArguments(
            folder,
            num_train_epochs=1 if name else 3,
            learning_rate=5e-5 if name else 1e-2,
            save_strategy="epoch",
            report_to=[],
            use_cpu=not torch.accelerator.is_available(),  # without it, CPU ranks are not joined
        )
        trainer = sdbs.transformers.Trainer(
            model,
            options,
            train_dataset=batches(rows.skip(100)),
            eval_dataset=batches(rows.take(100)),
            compute_metrics=accuracy,
        )
        trainer.train()
        metrics = trainer.evaluate()
    if trainer.is_world_process_zero():
        print(f"held-out accuracy: {metrics['eval_accuracy']:.1%}")


if __name__ == "__main__":
    main()
