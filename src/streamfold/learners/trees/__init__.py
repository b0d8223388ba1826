"""Decision trees and Naive Bayes, on one core."""
