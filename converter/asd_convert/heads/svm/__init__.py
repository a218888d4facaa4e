"""aff-svm's head: attentional fusion, then bagged SVMs."""
