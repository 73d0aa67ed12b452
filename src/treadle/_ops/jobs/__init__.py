"""Operations on jobs: adding, reading, waiting for and changing them."""
