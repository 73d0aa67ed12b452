from treadle._cli.main import main

main()
