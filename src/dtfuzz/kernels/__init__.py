"""Parse generated C++, Triton and Metal once, for both signatures and coverage."""
