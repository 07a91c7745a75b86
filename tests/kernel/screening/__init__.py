"""Tests of the screened head, below its public class."""
