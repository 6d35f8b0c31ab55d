"""The Rust tests that need a device."""

from case import Case


class Rust(Case):
    def test_the_verbs_wrapper(self):
        self.rust_tests(self.a, "tensorferry_verbs")
