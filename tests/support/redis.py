"""Throwaway Redis servers."""
