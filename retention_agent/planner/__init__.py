"""Policy and catalog in, plan out. Changes nothing."""
