"""Tests of whether a change is beyond noise."""
