"""Small files that several tests read."""

CLEAN = "a,b,c,y\n1.5,10,red,p\n2.25,,blue,q\n-3,30,red,p\n4,40,,q\n"
ROWS = [(1.5, 10, "red", "p"), (2.25, None, "blue", "q"), (-3, 30, "red", "p"), (4, 40, None, "q")]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ARFF = """% A comment
@RELATION 'the test'
@attribute 'the size' REAL
@attribute day {1, 2, 3} % of the week
@ATTRIBUTE place{'Paris, France', "it's", NA}
@attribute y {+,-}
@data

1.5, 2, 'Paris, France', +,
?,?,'it\\'s',-  % why not
% between rows
{0 2.5, 2 NA, 3 -}
{}
{9 1}
{0 1, 0 2}
1,2,'open,+
"""
