"""The paper's three studies: preparation, output alignment, and the two parts alone and together."""
