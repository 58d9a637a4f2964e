"""`tokenizer.py FOLDER TEXTS.json OUT.npz LENGTH` applies a Hugging Face model's own tokenizer.

It runs as a child process, because transformers imports torch. With a length, each text becomes a
padded row. With 0, the texts are joined into one run of ids. A failure is printed as one line.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np


def main(folder: str, source: str, target: str, length: int) -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        folder, trust_remote_code=False, local_files_only=True, padding_side="right"
    )
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ValueError("it has no vocabulary")
    texts = json.loads(Path(source).read_text())
    chunks = (texts[start : start + 1000] for start in range(0, len(texts), 1000))
    arrays: dict[str, Any]
    if length:
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        length = min(length, tokenizer.model_max_length)
        settings = {"padding": "max_length", "truncation": True, "return_attention_mask": True}
        rows = [
            tokenizer(c, max_length=length, return_tensors="np", **settings).data for c in chunks
        ]
        arrays = {name: np.concatenate([each[name] for each in rows]) for name in rows[0]}
    else:
        runs = (ids for c in chunks for ids in tokenizer(c, add_special_tokens=False)["input_ids"])
        arrays = {"input_ids": np.concatenate([np.array(ids, np.int32) for ids in runs])}
    np.savez(target, vocabulary=len(tokenizer), **arrays)


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
    except Exception as error:
        print(" ".join(f"{type(error).__name__}: {error}".split())[:300])
        sys.exit(1)
