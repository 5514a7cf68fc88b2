"""Reinforcement learning: REINFORCE fine-tuning and its reward functions."""
