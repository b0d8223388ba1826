from streamfold.cli.main import main

main()
