"""Operations on arrays."""
