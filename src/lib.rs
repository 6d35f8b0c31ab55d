//! tensorferry moves tensors between the stages of LLM training and serving.
