"""The scikit-learn estimators: thin shells around the learners and the searches."""
