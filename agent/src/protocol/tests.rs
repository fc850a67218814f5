//! The decisions, step by step.
