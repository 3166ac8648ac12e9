//! Ways to reach a running target.
