"""What reading confidence adds to the time of sampling 200-token answers.

    python benchmarks/confidence_read.py --url http://127.0.0.1:8000

Two timings of a long decode differ by more than the read costs, so the read is timed by itself.
A batch is sampled, and then read through `/score`, which runs `/sample`'s own reader on the same
cache. A sample with no answer would cost nothing, so each is given a last line `Answer: 7`. The
read is thus also charged for those tokens, and for one more HTTP call.
"""

import argparse
import time

from tokenizers import Tokenizer

import motes

PROMPT = "Write a long story about a lighthouse keeper, in ten chapters."
CITIES = ["New York", "Albuquerque", "Kuala Lumpur", "Rio de Janeiro"]
READS = {  # Each has another last line, so that none profits from the one before.
    "P(answer), 10 digits": (" Answer: 7", {"choices": list("0123456789")}),
    "P(answer), 4 choices of several tokens": ("\nanswer: New York", {"choices": CITIES}),
    "P(True)": ("; Answer: 7", {"signal": "p_true"}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--n", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=200)
    options = parser.parse_args()

    with motes.Client(options.url) as client:
        health = client.health()
        tokenizer = Tokenizer.from_pretrained(health.model)
        chat = {"messages": [{"role": "user", "content": PROMPT}]}
        client.sample(**chat, max_tokens=2)
        started = time.perf_counter()
        drawn = client.sample(**chat, n=options.n, max_tokens=options.tokens, temperature=0.7)
        sampling = time.perf_counter() - started
        tokens = drawn.usage.completion_tokens
        print(f"{health.engine}: {options.n} samples, {tokens} tokens, {sampling:.2f} s")

        for name, (line, spec) in READS.items():
            ending = tokenizer.encode(line, add_special_tokens=False).ids
            samples = [sample.token_ids + ending for sample in drawn.samples]
            started = time.perf_counter()
            reply = client.score(**chat, samples=samples, confidence=spec)
            seconds = time.perf_counter() - started
            assert all(reading.confidence is not None for reading in reply.readings)
            computed = reply.usage.computed_tokens
            print(f"{name}: {computed} tokens, {seconds:.2f} s, +{seconds / sampling:.1%}")


if __name__ == "__main__":
    main()
