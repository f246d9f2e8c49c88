// The syntax of Tile.
//
// Each level of precedence is a rule of its own, with no left recursion, so that nearly every
// decision takes one token of lookahead and a cold process has almost no prediction to do.
grammar Tile;

file : (importDeclaration | constant | structure | function)* EOF;

// What the REPL and `tilerun -e` read: a last expression without ';' is printed.
entry : (importDeclaration | structure | function | statement)* EOF;

// Declarations

importDeclaration : Import (String | name) Semicolon;

constant : Const name (Colon type)? Assign expression Semicolon;

structure : Struct name generics? LeftBrace parameters RightBrace;

function
    : (keyword=(Fn | Kernel | Pipeline) name | Fn op=(Plus | Minus | Star | Slash | Percent))
      generics? LeftParen parameters? RightParen (Arrow type)? clause* block
    ;

generics : Less generic (Comma generic)* Comma? Greater;

// `N`, `T: float` or `B = 128`. A default stops short of the comparisons, whose '>' would be
// ambiguous.
generic : name (Colon constraint=Identifier)? (Assign shift)?;

parameters : parameter (Comma parameter)* Comma?;

parameter : name (Colon access=(Out | Mut)? type)? (Assign expression)?;

// blocks(...), threads(...), index(...), hint(...) and `grad NAME`.
clause : Identifier arguments | Grad name;

type
    : name (arguments | Less sum (Comma sum)* Greater (shape (In layout=product)?)?)?
    | LeftParen type (Comma type)* Comma? RightParen
    ;

shape : LeftBracket (Ellipsis? expression (Comma expression)* Comma?)? RightBracket;

// Statements

block : LeftBrace statement* RightBrace;

statement
    : binding | conditional | forLoop | whileLoop | jump | launch | block | simpleStatement
    ;

binding : keyword=(Let | Var | Const) pattern (Colon type)? Assign expression Semicolon;

pattern : name | Underscore | LeftParen pattern (Comma pattern)* Comma? RightParen;

conditional : If expression block (Else If expression block)* (Else otherwise=block)?;

forLoop : Const? For (name | Underscore) In expression Range expression (Step expression)? block;

whileLoop : While expression block;

jump : (Break | Continue | Return expression?) Semicolon;

launch : Launch name arguments Semicolon;

// Only an entry can end right after one.
simpleStatement : expression (op=(Assign | CompoundAssign) expression)? (Semicolon | EOF);

// Expressions, loosest first

expression : lambda | disjunction;

lambda
    : (OrOr | Pipe (lambdaParameter (Comma lambdaParameter)* Comma?)? Pipe) (block | expression)
    ;

lambdaParameter : pattern (Colon type)?;

disjunction : conjunction (OrOr conjunction)*;
conjunction : comparison (AndAnd comparison)*;
comparison : bitOr ((Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual) bitOr)?;
bitOr : bitXor (Pipe bitXor)*;
bitXor : bitAnd (Caret bitAnd)*;
bitAnd : shift (Ampersand shift)*;
shift : sum ((ShiftLeft | ShiftRight) sum)*;
sum : product ((Plus | Minus) product)*;
product : unary ((Star | Slash | Percent) unary)*;
unary : (Minus | Bang | Tilde)* primary (arguments | subscripts | field)*;

field : Dot name;

primary
    : Integer | Float | String | True | False | Underscore | name
    | LeftParen expression (Comma expression)* Comma? RightParen
    | LeftBracket (expression (Semicolon expression | (Comma expression)* Comma?))? RightBracket
    ;

arguments : LeftParen (argument (Comma argument)* Comma?)? RightParen;

argument : (name Assign)? expression;

subscripts : LeftBracket (subscript (Comma subscript)* Comma?)? RightBracket;

subscript
    : New
    | first=expression (PlusColon second=expression | Colon second=expression? stride?)?
    | Colon second=expression? stride?
    ;

stride : Colon expression;

// These words mean something in one place only, and are ordinary names elsewhere.
name : Identifier | Import | Struct | Kernel | Pipeline | Launch | In | Step | Out | Mut | Grad;

// Tokens

Fn : 'fn';
Let : 'let';
Var : 'var';
Const : 'const';
If : 'if';
Else : 'else';
For : 'for';
While : 'while';
Break : 'break';
Continue : 'continue';
Return : 'return';
True : 'true';
False : 'false';
New : 'new';
Underscore : '_';

Import : 'import';
Struct : 'struct';
Kernel : 'kernel';
Pipeline : 'pipeline';
Launch : 'launch';
In : 'in';
Step : 'step';
Out : 'out';
Mut : 'mut';
Grad : 'grad';

LeftParen : '(';
RightParen : ')';
LeftBracket : '[';
RightBracket : ']';
LeftBrace : '{';
RightBrace : '}';
Comma : ',';
Semicolon : ';';
Colon : ':';
PlusColon : '+:';
Arrow : '->';
Dot : '.';
Range : '..';
Ellipsis : '...';
Assign : '=';
CompoundAssign : ([-+*/%&|^] | '<<' | '>>') '=';
OrOr : '||';
AndAnd : '&&';
Equal : '==';
NotEqual : '!=';
Less : '<';
LessEqual : '<=';
Greater : '>';
GreaterEqual : '>=';
Pipe : '|';
Caret : '^';
Ampersand : '&';
ShiftLeft : '<<';
ShiftRight : '>>';
Plus : '+';
Minus : '-';
Decrement : '--';  // In no rule: `--i` must not pass for two negations.
Star : '*';
Slash : '/';
Percent : '%';
Bang : '!';
Tilde : '~';

Identifier : [a-zA-Z_] [a-zA-Z0-9_]*;
Integer : Digits | '0x' [0-9a-fA-F] [0-9a-fA-F_]* | '0b' [01] [01_]*;
Float : Digits ('.' Digits Exponent? | Exponent);
String : '"' (~["\\\n] | '\\' ~'\n')* '"';

Space : [ \t\n\f]+ -> skip;
LineComment : '//' ~'\n'* -> skip;
BlockComment : '/*' (~'*' | '*'+ ~[*/])* '*'+ '/' -> skip;

// No rule takes these, so that every mistake reaches the parser and is explained there.
OpenComment : '/*';
Unknown : .;

fragment Digits : [0-9] [0-9_]*;
fragment Exponent : [eE] [-+]? [0-9]+;
