"""Five squares on three workers.

python examples/squares.py
"""

from treadle import Pool


def square(number: int) -> int:
    return number * number


with Pool(workers=3) as pool:
    for number in range(5):
        pool.add(square, number)
    print("Results:", pool.wait())
