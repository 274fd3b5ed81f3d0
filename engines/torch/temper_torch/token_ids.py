"""python -m temper_torch.token_ids FOLDER TEXTS: prints AutoTokenizer's ids for each text in the JSON file TEXTS."""

import gc
import json
import sys


def main() -> None:
    folder, texts_file = sys.argv[1:]
    with open(texts_file, encoding="utf-8") as file:
        texts = json.load(file)
    # This process is short-lived, and collecting garbage while transformers loads would only slow it.
    gc.disable()
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    ids = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    print(json.dumps({"class": type(tokenizer).__name__, "ids": ids}))


if __name__ == "__main__":
    main()
