"""Answers to the questions that people grep dumps for."""
