//! The cloud simulator, test guests and scenarios.
