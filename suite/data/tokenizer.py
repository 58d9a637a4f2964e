"""`tokenizer.py FOLDER TEXTS LENGTH` applies a Hugging Face model's own tokenizer.

It runs as a child process, because transformers imports torch. Each line of TEXTS is a JSON list.
With a length, each text becomes a padded row. With 0, the texts are joined into one run of ids.
The arrays go to TEXTS.NAME. One printed line describes them, or the failure.
"""

import json
import sys
from pathlib import Path

import numpy as np


def main(folder: str, source: str, length: int) -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        folder, trust_remote_code=False, local_files_only=True, padding_side="right"
    )
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ValueError("it has no vocabulary")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    length, count, types = min(length, tokenizer.model_max_length), 0, {}
    settings = {"padding": "max_length", "truncation": True, "return_attention_mask": True}
    with Path(source).open() as lines:
        for texts in map(json.loads, lines):
            if length:
                arrays = tokenizer(texts, max_length=length, **settings).data
            else:
                runs = tokenizer(texts, add_special_tokens=False)["input_ids"]
                arrays = {"input_ids": [number for run in runs for number in run]}
            count += len(arrays["input_ids"])
            for name, values in arrays.items():
                types[name] = "int8" if name in ("attention_mask", "token_type_ids") else "int32"
                with Path(f"{source}.{name}").open("ab") as file:
                    file.write(np.array(values, types[name]).data)
    print(json.dumps([len(tokenizer), [count, length] if length else [count], types]))


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except Exception as error:
        print(" ".join(f"{type(error).__name__}: {error}".split())[:300])
        sys.exit(1)
