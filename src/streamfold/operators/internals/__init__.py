"""Every use of a private name of PyFlink or Beam."""
