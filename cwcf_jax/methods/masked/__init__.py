"""Three later methods, which all begin with a predictor trained on masked rows. docs/baselines.md explains them."""
