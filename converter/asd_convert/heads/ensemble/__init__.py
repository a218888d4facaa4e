"""edlm's head: an LSTM, a DBN and an HKELM, each tuned on validation data, then combined."""
