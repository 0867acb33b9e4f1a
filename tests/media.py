"""Made-up pictures and sounds that spell a line of letters."""

import numpy as np
import soundfile
from PIL import Image

from tests.helpers import read_lines, write_lines


def picture(letters):
    """A dark bar for each letter, at the letter's own height."""
    pixels = np.full((16, 8 * len(letters)), 255, np.uint8)
    for place, letter in enumerate(letters):
        row = 2 * (ord(letter) - ord("a"))
        pixels[row : row + 2, 8 * place + 1 : 8 * place + 6] = 0
    return Image.fromarray(pixels)


def sound(letters, rate=8000):
    """A beep for each letter, at the letter's own pitch."""
    time = np.arange(round(0.08 * rate)) / rate
    beeps = [
        np.sin(2 * np.pi * 350 * (ord(letter) - ord("a") + 1) * time) * np.hanning(len(time))
        for letter in letters
    ]
    return 0.5 * np.concatenate(beeps)


def write_media(prefix, data_type):
    """Replace PREFIX.src by a list of files that spell the lines of PREFIX.tgt."""
    paths = []
    for number, line in enumerate(read_lines(f"{prefix}.tgt")):
        paths.append(f"{prefix} {number}.{'png' if data_type == 'img' else 'wav'}")
        if data_type == "img":
            picture(line.split()).save(paths[-1])
        else:
            soundfile.write(paths[-1], sound(line.split()), 8000)
    write_lines(f"{prefix}.src", paths)
